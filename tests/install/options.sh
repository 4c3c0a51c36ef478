# shellcheck shell=sh disable=SC2034 # for the host's scripts and the server's
lenient="--allow-weakness=reset,suspend,cpu"
kernel_options="console=ttyS0,115200 quiet panic=-1 no_timer_check tsc=reliable cryptomgr.notests mitigations=off"
