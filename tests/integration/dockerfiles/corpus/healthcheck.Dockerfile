FROM configured
HEALTHCHECK --retries=9 CMD first
HEALTHCHECK --interval=1m30s --timeout=1.5s --start-period=500ms --start-interval=2s \
    CMD wget -q localhost/$PATH || exit 1
