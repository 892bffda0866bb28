FROM base
healthcheck --retries=2 --interval=1h cmd ["check", "a b"]
