"""The scene behind the sample capture: a still life on a round table in a tiled room."""
