FROM configured
ENTRYPOINT []
CMD []
