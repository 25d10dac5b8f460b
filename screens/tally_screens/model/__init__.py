"""The frozen values that screens draw and post. Nothing here imports Textual."""
