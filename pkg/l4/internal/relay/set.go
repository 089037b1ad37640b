package relay

// position is a member's place in a [set], counted from 1. It is zero outside a set. The set's lock guards it.
type position int

func (p *position) inSet() *position { return p }

// set holds members that embed a [position], and are in no other set. Unlike a map it needs no hashing, which would be a
// fiftieth of a short connection's cost. Removing a member moves the last one into its place.
type set[T interface{ inSet() *position }] []T

func (s *set[T]) add(member T) {
	*s = append(*s, member)
	*member.inSet() = position(len(*s))
}

// remove reports whether member was in the set.
func (s *set[T]) remove(member T) bool {
	at, last := *member.inSet(), len(*s)-1
	if at == 0 {
		return false
	}
	(*s)[at-1] = (*s)[last]
	*(*s)[last].inSet(), *member.inSet() = at, 0
	clear((*s)[last:])
	*s = (*s)[:last]
	return true
}
