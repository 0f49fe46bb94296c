"""The definition of each stage in plain torch, which the fast engines are tested against."""
