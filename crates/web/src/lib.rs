//! Restante's HTTP API, web pages and metrics.
