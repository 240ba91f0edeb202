"""The hand-over of a builder to Newton: its rows are read into sheets, rewritten, put in order and written out."""
