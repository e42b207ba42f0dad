"""Published networks, by their torchvision names."""

from search_spaces.references.mobilenet import mobilenet_v2

REFERENCES = {"mobilenet_v2": mobilenet_v2}
