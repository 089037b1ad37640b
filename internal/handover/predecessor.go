package handover

import (
	"errors"
	"fmt"
	"os"
	"strconv"
)

// ErrGone means that the old process has died.
var ErrGone = errors.New("the lbd that began the handover has died")

// Predecessor is the old process, as the new one sees it.
type Predecessor struct{ line line }

// FindPredecessor returns nil unless a handover started this process.
func FindPredecessor() (*Predecessor, error) {
	value, ok := os.LookupEnv(Variable)
	if !ok {
		return nil, nil
	}
	var l line
	fd, err := strconv.ParseUint(value, 10, 31)
	if err == nil && fd < lineFD {
		err = errors.New("it is a standard stream")
	}
	if err == nil {
		l, err = newLine(os.NewFile(uintptr(fd), "handover"))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %q, which names no handover: %w; unset it", Variable, value, err)
	}
	return &Predecessor{l}, os.Unsetenv(Variable)
}

// Greet returns the offer and its files, which are the caller's to close.
func (p *Predecessor) Greet() (Offer, []*os.File, error) {
	var files []*os.File
	m, err := p.ask(message{Kind: kindHello, Versions: []int{Version}, PID: os.Getpid()})
	for ; err == nil && m.Kind == kindFile; m, err = p.hear() {
		files = append(files, m.file)
	}
	switch {
	case err != nil:
	case m.Kind != kindOffer:
		err = errOutOfTurn(m.Kind, kindOffer)
	case m.Version != Version:
		err = fmt.Errorf("the running lbd speaks handover version %d, and this one version %d; restart lbd instead", m.Version, Version)
	default:
		return m.Offer, files, nil
	}
	Close(files)
	return Offer{}, nil, err
}

// AwaitTurn returns once this process alone may write. That is so after [ErrGone] too.
func (p *Predecessor) AwaitTurn() (State, error) {
	m, err := p.expect(kindPrepared, kindTurn)
	return m.State, err
}

// AwaitCommit returns once this process is to serve. That is so after [ErrGone] too.
func (p *Predecessor) AwaitCommit() error {
	_, err := p.expect(kindApplied, kindCommit)
	return err
}

// End hangs up. With an error, it first gives that as the reason.
func (p *Predecessor) End(err error) {
	if err != nil {
		_ = p.line.send(message{Kind: kindFailed, Error: err.Error()}) // the log has it too
	}
	_ = p.line.Close()
}

func (p *Predecessor) expect(say, want kind) (message, error) {
	m, err := p.ask(message{Kind: say})
	if err == nil && m.Kind != want {
		err = errOutOfTurn(m.Kind, want)
	}
	return m, err
}

func (p *Predecessor) ask(m message) (message, error) {
	if err := p.line.send(m); err != nil && !hungUp(err) {
		return message{}, err
	}
	return p.hear()
}

func (p *Predecessor) hear() (message, error) {
	m, err := p.line.receive()
	if hungUp(err) {
		err = ErrGone
	}
	return m, err
}

// Close closes this process's copies of files.
func Close(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // nothing was written through them
	}
}
