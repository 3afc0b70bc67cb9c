"""The bytes of an image file into pixels."""
