FROM configured
LABEL "com.example.vendor"="ACME Incorporated" replaced=new empty=""
LABEL text="spans \
two lines" single='$PATH' json="{\"a\": [1]}"
LABEL old form of it
LABEL option=file
# build: --label option=given --label added=yes
