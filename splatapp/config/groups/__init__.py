"""The options, declared in groups by concern. `Config` inherits every group, so users see one flat list."""
