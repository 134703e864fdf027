"""HTTP itself: connections, routes, keys, headers, bodies and errors."""
