package doctor

import "testing"

func TestSplitAdvice(t *testing.T) {
	for _, tc := range []struct{ message, cause, fix string }{
		{"it is off; turn it on", "it is off", "Turn it on."},
		{"it is off", "it is off", ""},
		{"it is off; ", "it is off; ", ""},
		{"it is off; turn it on; then wait", "it is off", "Turn it on; then wait."},
		{`"a\"; b" is no host; correct it`, `"a\"; b" is no host`, "Correct it."},
		{`"a; b" is no host`, `"a; b" is no host`, ""},
		{`it is wrong; write "a; b"`, "it is wrong", `Write "a; b".`},
		{"no pair (found a key; inputs switched); use PEM", "no pair (found a key; inputs switched)", "Use PEM."},
		{`a lone " or (; remove it`, `a lone " or (`, "Remove it."},
	} {
		if cause, fix := splitAdvice(tc.message); cause != tc.cause || fix != tc.fix {
			t.Errorf("splitAdvice(%q) = %q, %q; want %q, %q", tc.message, cause, fix, tc.cause, tc.fix)
		}
	}
}
