// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The rate limit on lbd's own answers: a token bucket for each kind, which holds a second's worth.
// It is stored as the number of tokens spent, against a supply that grows with the clock.
#pragma once

#include "layout.h"

enum answer_rate {
	ANSWERS_PER_SECOND = 10000,
};

INLINE bool has_token(__u32 *spent)
{
	__u32 supply = now() * (ANSWERS_PER_SECOND / TICKS_PER_SECOND);
	__s32 left = supply - ONCE(*spent);
	// CPUs that race overdraw it by a few. A larger debt is the clock having wrapped.
	if (left <= ANSWERS_PER_SECOND && left >= -ANSWERS_PER_SECOND)
		return left > 0;
	ONCE(*spent) = supply - ANSWERS_PER_SECOND;
	return true;
}

// may_answer reports whether the limit allows one more answer, and spends that many tokens if so.
GLOBAL bool may_answer(enum answer_kind kind, __u32 tokens)
{
	__u32 *spent = element(answers_spent, kind);
	if (spent && has_token(spent)) {
		atomic_add(spent, tokens);
		return true;
	}
	__u64 *count = element(suppressed, 0);
	if (count)
		++*count;
	return false;
}
