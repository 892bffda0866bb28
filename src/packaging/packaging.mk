# make install, make uninstall   under PREFIX (/usr/local), staged in DESTDIR; the tree can be moved
# make deb                       a Debian package in build/
# make apparmor                  allows user namespaces, where AppArmor restricts them, to the
#                                program in the build tree, or to APPARMOR_PROGRAM

.PHONY: install uninstall deb apparmor

PREFIX ?= /usr/local
APPARMOR_PROGRAM ?= $(BUILD)/cowfold
# Debian's zsh looks in another directory under /usr.
ZSH_COMPLETIONS ?= share/zsh/site-functions
# Not in share/cowfold, which under ~/.local is the user's store.
PROFILE := share/apparmor/extra-profiles/cowfold

# The shell leaves the tilde of PREFIX=~/.local to us.
prefix = $(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))
manual_path = share/man/man$(subst .,,$(suffix $(1)))/$(notdir $(1))

# MODE:SOURCE:TARGET. cowfold finds its helpers at ../libexec/cowfold from itself.
INSTALLED = 755:$(BUILD)/cowfold:bin/cowfold \
	$(foreach name,$(filter cowfold-%,$(notdir $(PROGRAMS))),755:$(BUILD)/$(name):libexec/cowfold/$(name)) \
	$(foreach page,$(PAGES),644:$(page):$(call manual_path,$(page))) \
	644:src/packaging/completion.bash:share/bash-completion/completions/cowfold \
	644:src/packaging/completion.zsh:$(ZSH_COMPLETIONS)/_cowfold \
	644:src/packaging/completion.fish:share/fish/vendor_completions.d/cowfold.fish
each_installed = printf '%s\n' $(INSTALLED) | while IFS=: read -r mode source target; do \
	target="$(DESTDIR)$(prefix)/$$target"; $(1) || exit; done

install: all
	@$(call each_installed,install -D -m "$$mode" "$$source" "$$target")
	@src/packaging/apparmor.sh --print "$(prefix)/bin/cowfold" | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(prefix)/$(PROFILE)"
	@echo "installed $(DESTDIR)$(prefix)/bin/cowfold"

uninstall:
	@$(call each_installed,rm -f "$$target")
	@rm -f "$(DESTDIR)$(prefix)/$(PROFILE)"
	@helpers="$(DESTDIR)$(prefix)/libexec/cowfold"; [ ! -d "$$helpers" ] || rmdir "$$helpers"

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) install DESTDIR=$(BUILD)/deb PREFIX=/usr ZSH_COMPLETIONS=share/zsh/vendor-completions
	src/packaging/debian/pack.sh $(VERSION) $(BUILD)/deb $(BUILD)

apparmor:
	@src/packaging/apparmor.sh "$(APPARMOR_PROGRAM)"

# `make setup` covers the build, and whatever else its goals will run.
SETUP_APPARMOR = src/packaging/apparmor.sh --if-needed "$(BUILD)/cowfold" \
	$(if $(filter test,$(SETUP_GROUPS)),tests) \
	$(if $(DESTDIR),,$(if $(filter install,$(SETUP_FOR)),"$(prefix)/bin/cowfold"))
