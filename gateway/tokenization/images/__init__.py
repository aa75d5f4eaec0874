"""How many tokens an image takes, from its width and height. No image is decoded, and no URL is fetched."""
