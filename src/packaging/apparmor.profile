# Lets cowfold, and so its helpers, make user namespaces on a host that restricts them, such as
# Ubuntu 24.04. It confines nothing. A sandbox's own syscall filter still denies it namespaces.
abi <abi/4.0>,
include <tunables/global>

profile @NAME@ "@PROGRAM@" flags=(unconfined) {
  userns,

  include if exists <local/cowfold>
}
