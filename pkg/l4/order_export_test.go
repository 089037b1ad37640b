package l4

// KeepFirst does at once what the next second would bring.
func KeepFirst(b *Balancer) { b.ifApplied(b.keepFirst) }
