/* Where a sandbox finds its gateway. These are the same in every sandbox. */
#pragma once

#define GATEWAY_ADDRESS "198.18.0.1" /* the sandbox's own */
#define GATEWAY_ADDRESS_V6 "::1"
#define GATEWAY_HOST_ADDRESS "198.18.0.2" /* NET_HOST_NAME's; other names get those that follow */
#define GATEWAY_PORT 53

/* The members of a private network have addresses of this range, which no rule can reach. */
#define MEMBER_RANGE "198.19.0.0"
#define MEMBER_RANGE_BITS 16
