"""Where rays meet shapes. The lanes may hold neighbouring rays of one world, or one ray in several worlds."""
