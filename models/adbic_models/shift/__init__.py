"""Images from another camera: seeing the shift, and keeping it from deciding their class."""
