//! What every kind of store promises, checked on each of them.
