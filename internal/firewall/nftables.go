package firewall

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// readAttempts bounds the attempts to read the whole rule set without a concurrent change to it.
	readAttempts = 20
	readPause    = 10 * time.Millisecond

	// The kernel's NF_DROP and NF_ACCEPT.
	codeDrop, codeAccept = 0, 1
)

var errKeptChanging = errors.New("the rules kept changing")

var familyNames = map[uint8]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}

// readNftables returns a consistent snapshot of the input chains of nftables.
func readNftables() ([]input, error) {
	for range readAttempts {
		before, err := generation()
		if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) {
			return nil, nil // this kernel has no nftables
		}
		if err != nil {
			return nil, err
		}
		inputs, readErr := readInputs()
		if after, err := generation(); err != nil || after == before {
			return inputs, errors.Join(readErr, err)
		}
		time.Sleep(readPause)
	}
	return nil, errKeptChanging
}

// generation returns a number that rises with each change to the rule set.
func generation() (uint32, error) {
	replies, err := query(unix.NFT_MSG_GETGEN, 0, unix.NFPROTO_UNSPEC)
	if len(replies) == 0 {
		return 0, err
	}
	return replies[0].number(unix.NFTA_GEN_ID), err
}

func readInputs() (inputs []input, err error) {
	tables, err := query(unix.NFT_MSG_GETTABLE, unix.NLM_F_DUMP, unix.NFPROTO_UNSPEC)
	if err != nil {
		return nil, err
	}
	chains, err := query(unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, unix.NFPROTO_UNSPEC)
	if err != nil {
		return nil, err
	}
	for _, m := range tables {
		if familyNames[m.family] == "" || m.number(unix.NFTA_TABLE_FLAGS)&unix.NFT_TABLE_F_DORMANT != 0 {
			continue
		}
		t := &table{family: m.family, name: m.text(unix.NFTA_TABLE_NAME), chains: map[string]*chain{}, sets: map[string]*set{}}
		for _, c := range chains {
			if c.family == t.family && c.text(unix.NFTA_CHAIN_TABLE) == t.name && filtersInput(c) {
				inputs = append(inputs, input{t.chain(c.text(unix.NFTA_CHAIN_NAME)), t.family, c.number(unix.NFTA_CHAIN_POLICY) == codeDrop})
			}
		}
		if t.err != nil {
			return nil, fmt.Errorf("table %s %s: %w", familyNames[t.family], t.name, t.err)
		}
	}
	return inputs, nil
}

func filtersInput(c message) bool {
	return c.text(unix.NFTA_CHAIN_TYPE) == "filter" && c.nested(unix.NFTA_CHAIN_HOOK).number(unix.NFTA_HOOK_HOOKNUM) == unix.NF_INET_LOCAL_IN
}

// table is an nftables table. It reads a chain or a set only when a rule refers to it, which skips the many that
// serve only NAT or forwarding on a node with containers.
type table struct {
	family uint8
	name   string
	chains map[string]*chain
	sets   map[string]*set
	// err is the first failure. Every query after it finds nothing.
	err error
}

func (t *table) query(kind, flags int, name string) (replies []message) {
	if t.err == nil {
		replies, t.err = query(kind, flags, t.family, t.name, name)
	}
	return replies
}

func (t *table) chain(name string) *chain {
	if c := t.chains[name]; c != nil {
		return c
	}
	c := &chain{name: fmt.Sprintf("nftables chain %s %s %s", familyNames[t.family], t.name, name)}
	t.chains[name] = c
	for _, m := range t.query(unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, name) {
		var r rule
		for _, x := range m.list(unix.NFTA_RULE_EXPRESSIONS) {
			r = append(r, t.expression(x.text(unix.NFTA_EXPR_NAME), x.nested(unix.NFTA_EXPR_DATA)))
		}
		c.rules = append(c.rules, r)
	}
	return c
}

// verdict decodes the verdict of a rule or of a set's element. Data that is not a verdict gives actionContinue.
func (t *table) verdict(data attributes) verdict {
	if !data.has(unix.NFTA_DATA_VERDICT) {
		return verdict{}
	}
	switch v := data.nested(unix.NFTA_DATA_VERDICT); int32(v.number(unix.NFTA_VERDICT_CODE)) {
	case codeDrop:
		return verdict{action: actionDrop}
	case codeAccept:
		return verdict{action: actionAccept}
	case unix.NFT_RETURN:
		return verdict{action: actionReturn}
	case unix.NFT_JUMP:
		return verdict{actionJump, t.chain(v.text(unix.NFTA_VERDICT_CHAIN))}
	case unix.NFT_GOTO:
		return verdict{actionGoto, t.chain(v.text(unix.NFTA_VERDICT_CHAIN))}
	}
	return verdict{}
}
