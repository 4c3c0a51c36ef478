# The projects that `motte new` creates, for the system test new-projects.
NEW_PROJECTS := $(foreach language,c c++ rust,$(BUILD)/system-tests/new-projects/$(language)/app)
SYSTEM_TEST_FILES += $(NEW_PROJECTS)

.SECONDEXPANSION:
$(NEW_PROJECTS): $(BUILD)/system-tests/new-projects/%/app: tests/new-projects/build.sh \
		$(BUILD)/bin/motte $$(SDK_FILES)
	@$< $(BUILD)/bin/motte $* $(BUILD)/new-projects $(@D)

.PHONY: new-projects
new-projects: $(NEW_PROJECTS)
