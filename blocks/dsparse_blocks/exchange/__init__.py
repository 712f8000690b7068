"""What the producers of an exchange send, and what its consumers build from that."""
