"""From candidate pairs of geoms to contacts."""
