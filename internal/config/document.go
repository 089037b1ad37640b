package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// tagDirective finds a %TAG directive. A file with many of those, or with a long one, costs the parser minutes or gigabytes.
var tagDirective = regexp.MustCompile(`%TAG[ \t]+!`)

// document parses text and returns its root. It fails if the text is not YAML, is empty, has too many entries, or has
// aliases that cannot be expanded.
func (r *reader) document(text []byte) (root value, err error) {
	if countEntries(text) > maxEntries {
		return value{}, fmt.Errorf("%s: has more than 2 million keys and list items, going by its commas, colons, dashes and brackets; "+
			"check that it is the right file, or split it between nodes", r.file)
	}
	if at := tagDirective.FindIndex(text); at != nil {
		r.report(position{1 + bytes.Count(text[:at[0]], []byte("\n")), 1}, "a %TAG directive means nothing to lbd; remove it, and the tags that use it")
		return value{}, r.err()
	}
	if json.Valid(text) {
		text = jsonSlashes(text)
	}
	docs, err := parseYAML(text)
	if err != nil {
		return value{}, fmt.Errorf("%s: not valid YAML: %s; look for a tab, a stray character, wrong indentation, an open quote or bracket, or a value that needs quotes, as \"*:80\" does",
			r.file, strings.TrimPrefix(oneLine(err), "yaml: "))
	}
	if len(docs) == 0 {
		r.report(position{1, 1}, `the file is empty; it needs "version: 1", services and pools`)
		return value{}, r.err()
	}
	if len(docs) > 1 {
		r.report(positionOf(docs[1]), `a second YAML document starts here; join the two, and remove the "---"`)
	}
	node := docs[0].Content[0]
	if _, ok := (expansion{}).measure(r, node); !ok {
		return value{}, r.err()
	}
	return r.value(node, ""), nil
}

// countEntries counts the YAML indicators in text that can start a key, a list item or a document. The count errs on the high
// side, since it includes those in comments and quotes, and both the "," and the ": " of a key between braces.
func countEntries(text []byte) (count int) {
	for i, c := range text {
		switch c {
		case ',', '[', '{', '?':
			count++
		case '-', ':':
			// These are indicators before white space, which includes some line breaks beyond ASCII, and after a quoted key.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] >= utf8.RuneSelf || i > 0 && (text[i-1] == '"' || text[i-1] == '\'') {
				count++
			}
		}
	}
	return count
}

// jsonSlashes replaces each "\/" with "/". Some JSON encoders write that escape, and the YAML parser rejects
// it.
func jsonSlashes(text []byte) []byte {
	return []byte(strings.NewReplacer(`\\`, `\\`, `\/`, `/`).Replace(string(text)))
}

// parseYAML returns the documents in text that are not empty.
func parseYAML(text []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		doc := new(yaml.Node)
		switch err := decoder.Decode(doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case !isNull(doc.Content[0]):
			docs = append(docs, doc)
		}
	}
}

func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

func positionOf(n *yaml.Node) position {
	return position{n.Line, n.Column}
}

// size is about how large a YAML node is with its aliases expanded.
type size struct{ bytes, entries int }

// expansion maps each YAML node that has an anchor to its size. A node is added only once it has been measured, so an
// alias inside its own anchor finds no entry.
type expansion map[*yaml.Node]size

// measure returns the size of n. It reports cycles, and files that expand beyond maxFileBytes or maxEntries, so that the
// rest of the reader can follow aliases safely.
func (e expansion) measure(r *reader, n *yaml.Node) (total size, ok bool) {
	if n.Kind == yaml.AliasNode {
		if total, ok = e[n.Alias]; !ok {
			r.report(positionOf(n), "alias *"+n.Value+" is inside its own anchor, or outside this document; write the value out")
		}
		return total, ok
	}
	total = size{1 + len(n.Value), len(n.Content)}
	if n.Kind == yaml.MappingNode {
		total.entries /= 2
	}
	for _, child := range n.Content {
		part, ok := e.measure(r, child)
		if !ok {
			return size{}, false
		}
		if total = (size{total.bytes + part.bytes, total.entries + part.entries}); total.bytes > maxFileBytes || total.entries > maxEntries {
			r.report(positionOf(child), "aliases expand the file beyond 16 MiB or 2 million keys and list items; nest fewer of them")
			return size{}, false
		}
	}
	if n.Anchor != "" {
		e[n] = total
	}
	return total, true
}
