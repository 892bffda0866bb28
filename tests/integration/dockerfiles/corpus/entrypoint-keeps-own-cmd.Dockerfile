FROM configured
CMD ["own", ""]
ENTRYPOINT exec top -b
