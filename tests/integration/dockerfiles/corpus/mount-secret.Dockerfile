FROM base
RUN --mount=type=secret,id=token --mount=type=secret,id=absent \
    --mount=type=secret,id=variable,target=/root/.config/key,uid=1000,gid=50,mode=0440,required \
    --mount=type=secret,target=/etc/token \
    ls /run/secrets >/seen && for each in /run/secrets/token /root/.config/key /etc/token; do \
        stat -c '%u %g %a' $each && sha256sum $each; done >>/seen
# build: --secret id=token,src=private --secret id=variable,env=FROM_CALLER
