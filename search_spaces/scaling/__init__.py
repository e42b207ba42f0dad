"""Makes any network wider, deeper, or fit for smaller images, from its graph alone."""
