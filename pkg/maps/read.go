package maps

import "github.com/cilium/ebpf"

// entryBatch is how many entries of a hash map one system call reads.
const entryBatch = 128

// eachEntry visits a hash map that the data path is writing. visit may delete its entry.
func eachEntry[K bpfTuple | bpfTicket, V bpfStray | bpfFlow](hash *ebpf.Map, visit func(K, V) error) error {
	var cursor ebpf.MapBatchCursor
	keys, values := make([]K, entryBatch), make([]V, entryBatch)
	for {
		n, end := hash.BatchLookup(&cursor, keys, values, nil)
		for i := range n {
			if err := visit(keys[i], values[i]); err != nil {
				return err
			}
		}
		if end != nil {
			return ignoreMissing(end)
		}
	}
}

// readHash returns all entries of a hash map or trie that the data path does not write.
func readHash[K bpfAddr | bpfPrefix, V uint8 | uint32](hash *ebpf.Map) (map[K]V, error) {
	all := map[K]V{}
	var key K
	var value V
	entries := hash.Iterate()
	for entries.Next(&key, &value) {
		all[key] = value
	}
	return all, entries.Err()
}

func readArray[T bpfFrontend | bpfTarget](array *ebpf.Map) ([]T, error) {
	records := make([]T, array.MaxEntries())
	_, err := array.BatchLookup(new(ebpf.MapBatchCursor), make([]uint32, len(records)), records, nil)
	return records, ignoreMissing(err)
}
