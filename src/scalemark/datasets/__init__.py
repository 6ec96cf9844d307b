"""Finding the user's images, and generating a stand-in when there are none."""
