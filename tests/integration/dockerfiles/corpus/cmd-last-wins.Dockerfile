FROM configured
CMD ["first"]
CMD ['not', 'json']
