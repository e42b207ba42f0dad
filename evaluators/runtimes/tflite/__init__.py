"""The .tflite format, which LiteRT and TFLite Micro both load."""
