"""Whole ImageNet backbones at several input sizes, which `--from auto` and photos start from."""
