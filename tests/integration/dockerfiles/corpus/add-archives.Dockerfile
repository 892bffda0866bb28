FROM base
ADD plain.tar /plain
ADD packed.tar.gz packed.tar.bz2 /both/
ADD packed.tar.xz /data/
ADD disguised /disguised
ADD empty.tar.gz text.gz /as-they-are/
COPY plain.tar /copied/
ADD dir /directory
