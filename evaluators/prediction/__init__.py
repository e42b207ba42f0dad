"""What using a trained network takes: new images, calibrated outputs, and checks on both."""
