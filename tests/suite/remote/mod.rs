//! What only Redis and etcd face: connections, credentials, leases and failures.
