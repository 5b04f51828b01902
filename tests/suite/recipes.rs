//! The recipes in the documentation, run as written.
