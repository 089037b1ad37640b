package policy

import (
	"bytes"
	"strings"
)

// trie is a radix tree. It finds all the keys that are prefixes of a text in one pass over that text.
type trie[T any] struct {
	// value is nil unless a key ends here.
	value *T
	// label is the text on the edge from the parent. initials holds the first byte of each child's label.
	label    string
	initials []byte
	children []*trie[T]
}

// at returns a pointer to a key's value, and inserts a zero value if the key is new.
func (t *trie[T]) at(key string) *T {
	for key != "" {
		i := bytes.IndexByte(t.initials, key[0])
		if i < 0 {
			i = len(t.children)
			t.initials, t.children = append(t.initials, key[0]), append(t.children, &trie[T]{label: key})
		}
		child, shared := t.children[i], 0
		for shared < min(len(key), len(child.label)) && key[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			t.children[i] = &trie[T]{label: key[:shared], initials: []byte{child.label[shared]}, children: []*trie[T]{child}}
			child.label = child.label[shared:]
		}
		t, key = t.children[i], key[shared:]
	}
	if t.value == nil {
		t.value = new(T)
	}
	return t.value
}

// walk calls visit for each key that is a prefix of text, shortest first, with the rest of text.
func (t *trie[T]) walk(text string, visit func(value *T, rest string)) {
	for ok := true; ok; text, ok = strings.CutPrefix(text, t.label) {
		if t.value != nil {
			visit(t.value, text)
		}
		if text == "" {
			return
		}
		i := bytes.IndexByte(t.initials, text[0])
		if i < 0 {
			return
		}
		t = t.children[i]
	}
}
