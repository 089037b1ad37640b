package handover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// channelFD is the new process's descriptor for the socket. It is the first after stdin, stdout and stderr.
	channelFD = 3
	// exitGrace is how long a new process that has closed the socket gets to exit by itself.
	exitGrace = time.Second
)

// OwnPath returns the path that this process was started from. It does not resolve symbolic
// links, since an upgrade may point such a link at a new binary. Call it when the process starts.
func OwnPath() string {
	resolved, _ := os.Executable() // This fails without /proc, and os.Args[0] is then used.
	named, _ := exec.LookPath(os.Args[0])
	if named == "" {
		return resolved
	}
	running, errRunning := os.Stat(resolved)
	found, errFound := os.Stat(named)
	absolute, err := filepath.Abs(named)
	if err != nil || errFound != nil || errRunning == nil && !os.SameFile(running, found) {
		return resolved
	}
	return absolute
}

// Command says how to start the new process.
type Command struct {
	Path      string
	Args, Env []string
	// Sibling makes the new process a child of this process's parent. systemd neither notices the end of a main
	// process that is not its child, nor waits for it on a stop.
	Sibling bool
}

// Successor is the new process, as the old one sees it. It must be ended with
// [Successor.Kill], unless [Successor.Commit] succeeds.
type Successor struct {
	PID int

	channel channel
	process *os.Process
	exited  chan struct{}
	// state is the process's exit status, which is set before exited is closed. It is nil if
	// [Command.Sibling] made the process a child of another, since only a parent can read that status.
	state *os.ProcessState
}

// Start starts the new process, with this one's standard streams.
func Start(c Command) (*Successor, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(ends[1]), "handover")
	defer theirs.Close()
	s := &Successor{exited: make(chan struct{})}
	if s.channel, err = newChannel(os.NewFile(uintptr(ends[0]), "handover")); err != nil {
		return nil, err
	}

	pidfd, attributes := -1, &syscall.SysProcAttr{}
	if c.Sibling && hasPidfds() {
		attributes.Cloneflags, attributes.PidFD = unix.CLONE_PARENT, &pidfd
	}
	s.process, err = os.StartProcess(c.Path, append([]string{c.Path}, c.Args...), &os.ProcAttr{
		Env:   append(slices.Clone(c.Env), fmt.Sprint(Variable, "=", channelFD)),
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr, theirs}, Sys: attributes,
	})
	if err != nil {
		return nil, errors.Join(explainStart(err), s.channel.Close())
	}
	s.PID = s.process.Pid
	go s.wait(pidfd)
	return s, nil
}

func hasPidfds() bool {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	return err == nil && unix.Close(fd) == nil
}

func explainStart(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("there is no such file; install the new lbd there")
	case errors.Is(err, fs.ErrPermission):
		return errors.New("the user that runs lbd may not execute it; correct its mode")
	case errors.Is(err, unix.ENOEXEC):
		return errors.New("it is not a program for this machine; install the right one")
	case errors.Is(err, unix.ETXTBSY):
		return errors.New("it is still being written; try again when that is done")
	}
	return err
}

func (s *Successor) wait(pidfd int) {
	if pidfd < 0 {
		s.state, _ = s.process.Wait() // it is this process's child
	} else {
		for n := 0; n < 1; {
			n, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1) // A signal can interrupt the poll, so it is repeated.
		}
		_ = unix.Close(pidfd)
	}
	close(s.exited)
	// A child of the new process may keep the socket open, so reading is shut down to end any
	// wait for a message. Messages that were already sent can still be read.
	_ = s.channel.CloseRead()
}

// File is a lock or a socket to pass to the new process, with the name that the new process knows it by.
type File struct {
	Name string
	Conn syscall.Conn
}

// Named returns a File for each of files, under its own name.
func Named(files []*os.File) []File {
	var all []File
	for _, f := range files {
		all = append(all, File{f.Name(), f})
	}
	return all
}

// Prepare sends the files and the old process's settings (the offer), and returns once the new process has loaded its data path.
func (s *Successor) Prepare(ctx context.Context, offer Offer, files []File) error {
	hello, err := s.exchange(ctx, kindHello)
	switch {
	case err != nil:
		return err
	case !slices.Contains(hello.Versions, Version):
		return fmt.Errorf("it speaks the handover versions %v, and the running lbd version %d; restart lbd instead", hello.Versions, Version)
	case hello.PID != s.PID:
		return errors.New("it runs lbd as a child; a wrapper must exec it")
	}
	var messages []message
	for _, f := range files {
		messages = append(messages, message{Kind: kindFile, Name: f.Name, sent: f.Conn})
	}
	_, err = s.exchange(ctx, kindPrepared, append(messages, message{Kind: kindOffer, Version: Version, Offer: offer})...)
	return err
}

// Yield lets the new process write to the data path and stateDir, and returns once its config is in force. The
// caller must have stopped writing to both.
func (s *Successor) Yield(ctx context.Context, state State) error {
	_, err := s.exchange(ctx, kindApplied, message{Kind: kindTurn, State: state})
	return err
}

// Commit tells the new process to serve.
func (s *Successor) Commit() error {
	_ = s.channel.SetDeadline(time.Time{}) // The socket's buffer is empty, so the send cannot block.
	if err := s.channel.send(message{Kind: kindCommit}); err != nil {
		return s.explainEnd()
	}
	_ = s.channel.Close()
	return nil
}

// Kill kills the new process, and returns once it has exited.
func (s *Successor) Kill() {
	_ = s.process.Kill() // it may have exited
	<-s.exited
	_ = s.process.Release()
	_ = s.channel.Close()
}

// exchange sends messages, and waits for an answer of one kind.
func (s *Successor) exchange(ctx context.Context, want kind, messages ...message) (message, error) {
	defer context.AfterFunc(ctx, func() { _ = s.channel.SetDeadline(time.Now()) })()
	var answer message
	var err error
	for i := 0; i < len(messages) && err == nil; i++ {
		err = s.channel.send(messages[i])
	}
	if err == nil || isClosed(err) { // The process may have sent the reason before it closed the socket.
		answer, err = s.channel.receive()
	}
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case isClosed(err):
		err = s.explainEnd()
	case err != nil:
	case answer.Kind == kindFailed:
		err = errors.New(answer.Error)
	case answer.Kind != want:
		err = errUnexpectedMessage(answer.Kind, want)
	}
	return answer, err
}

// explainEnd returns the error for a new process that has closed the socket without taking over.
func (s *Successor) explainEnd() error {
	const advice = "lbd's log has whatever it printed"
	select {
	case <-s.exited:
	case <-time.After(exitGrace):
		return errors.New("it hung up without taking over; " + advice)
	}
	if s.state == nil {
		return errors.New("it ended without taking over; " + advice)
	}
	return fmt.Errorf("it ended without taking over (%v); %s", s.state, advice)
}
