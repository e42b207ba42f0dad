"""The ways that labelled images are saved. Each becomes a `Listing`."""
