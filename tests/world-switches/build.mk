SYSTEM_TEST_FILES += $(BUILD)/system-tests/world-switches

$(BUILD)/system-tests/world-switches: tests/world-switches/main.c
	@mkdir -p $(@D)
	@$(CC) -O2 -Wall -Wextra -Werror -pthread -o $@ $<
