/* The certificate's extension that holds the quote, as in Intel's RA-TLS. */
#define QUOTE_EXTENSION "1.2.840.113741.1.13.1"
