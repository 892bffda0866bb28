FROM base
ADD --chown=app:staff plain.tar /owned/
ADD plain.tar /link
ADD packed.tar.[gb]z* /matched/
