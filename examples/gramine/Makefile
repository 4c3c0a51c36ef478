# Signs the installed Redis and lighttpd, and quote.c, for an installed Gramine.
# With EDMM=true they get memory on demand; `make clean` before changing that.

EDMM := false
KEY := signing-key.pem

redis.program := /usr/bin/redis-server
lighttpd.program := /usr/sbin/lighttpd
quote.program := ./quote

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

all: redis.manifest.sgx lighttpd.manifest.sgx quote.manifest.sgx

lighttpd.manifest: lighttpd.conf $(wildcard www/*)
quote.manifest: quote

%.manifest: %.manifest.template common.template
	cat common.template $< | gramine-manifest -Dprogram=$($*.program) -Dedmm=$(EDMM) - $@

%.manifest.sgx %.sig: %.manifest $(KEY)
	gramine-sgx-sign --key $(KEY) --manifest $< --output $*.manifest.sgx --quiet

$(KEY):
	gramine-sgx-gen-private-key $@

clean:
	rm -f *.manifest *.manifest.sgx *.sig quote quote.bin policy.toml
