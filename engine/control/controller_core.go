package control

// This file has the state of the controller's protocol, and what each frame from a joined rank does to it.

import (
	"container/list"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"rankcall/engine/action"
	"rankcall/engine/action/statustable"
	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/straggler"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// controllerCore is the controller's protocol. It feeds frames and time to the internal packages and to the action
// machine, and carries out what they decide. It does I/O only through its links, reads only the clock that it is
// given, and is not safe for concurrent use.
//
// Invariants:
//   - A member has a peer exactly while the failure detector has its rank as connected.
//   - The status table has a rank as lost exactly while the failure detector has it as absent or lost.
//   - At most one action runs, and serial is its serial.
type controllerCore struct {
	config      ControllerConfig
	log         *zap.Logger
	incarnation string
	clock       liveness.Clock
	startedAt   time.Time     // The wall-clock time at which clock read zero.
	caughtUpAt  time.Duration // When caughtUp was last called.

	members   []member // By rank.
	allRanks  []int32
	connected int    // The number of members that have a peer.
	joinedJob string // The job id that the last worker to join stated.

	// pendingConns holds the peers that have not joined yet, the oldest first.
	pendingConns list.List
	rejections   rejectionLog
	// nextStarvedLog is when a lack of descriptors may be logged again.
	nextStarvedLog time.Duration

	detector liveness.FailureDetector
	stalls   liveness.StallDetector
	// watchesProgress says that the config or a phase has set a limit, so that stalls must be looked for.
	watchesProgress bool
	slowRanks       straggler.Detector

	election      failover.Election
	loggedStandby bool // The log has said that the workers are with another controller.

	rankLogs []once.RankLog // By rank.
	restarts once.RestartTracker

	table   *statustable.Table
	machine *action.Machine
	// callback is table.Callback. Tests wrap it to count its calls.
	callback   func(rank int32, sn uint16, result int32) statustable.Outcome
	serial     uint64         // The serial of the running action, or else of the last.
	running    *runningAction // Nil between actions.
	lastReport *action.Report
	repairID   int32 // From the last op that had a repair id.

	events  eventQueue
	totals  Totals
	history jobHistory

	header  []byte                       // A buffer for the header of the frame being sent.
	timings [wire.MaxTimings]wire.Timing // A buffer for the timings of the beat being read.
}

// member is what the controller knows of one rank, whether or not the rank is connected.
type member struct {
	peer    *peer              // Nil unless the rank is connected.
	intro   *wire.Introduction // Nil for a MindIO processor, and before the rank first joins.
	address netip.AddrPort

	cause       string // Why the link last broke, or the rank was last lost.
	causeLogged bool   // A warning has given the cause already.

	progress wire.Progress
	movedAt  time.Duration // When progress last changed.
	faults   uint64        // How many faults have come from our worker.
	fault    mindIOFault   // What a MindIO processor's last heartbeat showed.
	leaving  bool          // A MindIO processor has said that it is shutting down.

	// The rest is about the last action that was offered to the rank.
	serial      uint64 // Zero once another process has taken the rank, because that process was not asked.
	group       int32
	callbackDue bool // The machine has not been told yet whether the message was sent.
	recalled    bool // The answer came from an earlier run.
	unanswered  bool // The action asks for a reply, and the rank has not given one.
	withdrawn   bool // The rank is no longer waited for, and must not be sent the action again.
}

// isWorker is true for one of our workers, and false for a MindIO processor.
func (m *member) isWorker() bool { return m.intro != nil }

// newControllerCore takes a checked config, and a monotonic clock that read zero at startedAt.
func newControllerCore(
	config ControllerConfig, incarnation string, startedAt time.Time, now func() time.Duration,
) *controllerCore {
	c := &controllerCore{
		config:      config,
		log:         sampled(config.Logger),
		incarnation: incarnation,
		clock:       liveness.NewClock(now, config.maxClockGap()),
		startedAt:   startedAt,
		members:     make([]member, config.WorldSize),
		detector:    liveness.NewFailureDetector(config.WorldSize, config.Grace),
		stalls:      liveness.NewStallDetector(config.ProgressLimit, config.OverdueAfter),
		slowRanks:   straggler.NewDetector(config.WorldSize, timingBeats*config.heartbeatInterval()),
		election:    failover.NewElection(incarnation, config.WorldSize),
		rankLogs:    make([]once.RankLog, config.WorldSize),
		restarts:    once.NewRestartTracker(config.WorldSize),
		table:       statustable.New(config.WorldSize),
		events:      newEventQueue(config.WorldSize),
		history:     jobHistory{timedRank: -1},
	}
	c.callback = c.table.Callback
	c.watchesProgress = config.ProgressLimit > 0 || config.OverdueAfter > 0
	machineConfig := action.Config{Protocol: protocol(config.Timeout), Policy: config.Policy, Logger: c.log}
	c.machine = action.NewMachine(c.table, machineConfig, "")
	for rank := range int32(config.WorldSize) {
		c.allRanks = append(c.allRanks, rank)
		c.table.DeclareLost(rank) // No action waits for a rank that has not joined.
	}
	return c
}

// sampled keeps many peers from flooding the log. Of each message, 50 a second pass, and then one in 1000.
func sampled(log *zap.Logger) *zap.Logger {
	if log == nil {
		return zap.NewNop()
	}
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, time.Second, 50, 1000)
	}))
}

// caughtUp is called whenever every connection that was ready has been read, and at least once a tick.
//
// Every timeout is checked here, against the time of the previous call. All bytes that had arrived by then have been
// handled, so a rank is never blamed for a heartbeat or an answer that the controller has yet to read.
func (c *controllerCore) caughtUp() {
	asOf := c.caughtUpAt
	c.caughtUpAt = c.clock.Now()
	c.expirePendingConns(asOf)
	c.checkLiveness(asOf)
	if c.election.WonByMajority(c.connected) {
		c.takeCommand()
	}
	c.advance(asOf)
}

// transmit sends a frame. It returns true only if the kernel has taken the whole frame.
func (c *controllerCore) transmit(p *peer, t action.MessageType, seq uint32, body []byte) (sent bool) {
	c.header = acclink.Frame{Type: t, Seq: seq, Stamp: p.stamp, Body: body}.AppendHeader(c.header[:0])
	return p.send(c.header, body)
}

// receive acts on a frame from a rank that has joined. An error means that the frame was ignored.
func (c *controllerCore) receive(p *peer, f acclink.Frame) error {
	switch f.Type {
	case mindio.TypeRegister, mindio.TypeReplicaReport, mindio.TypeGroupReport:
		answer := mindio.Answer{Result: mindio.AnswerAccepted, RepairID: c.repairID}
		err := wire.CheckRegistration(p.rank, f)
		if err != nil {
			answer.Result = mindio.AnswerRefused
		}
		c.transmit(p, f.Type, f.Seq, answer.Encode())
		return err
	case mindio.TypeHeartbeat:
		state, err := mindio.DecodeState(f.Body)
		if err != nil {
			return err
		}
		return c.receiveMindIOState(p.rank, state)
	case wire.TypeBeat:
		progress, err := wire.DecodeProgress(f.Body, c.members[p.rank].progress.Phase)
		if err == nil {
			c.noteProgress(p.rank, progress)
		}
		return err
	case wire.TypePacedBeat:
		progress, timings, err := wire.DecodePacedProgress(f.Body, c.members[p.rank].progress.Phase, c.timings[:0])
		if err == nil {
			c.noteProgress(p.rank, progress)
			c.noteTimings(p.rank, timings)
		}
		return err
	case wire.TypeFault:
		c.members[p.rank].faults++
		c.raiseFault(p.rank, wire.TruncateBytes(f.Body, MaxText))
		return nil
	case wire.TypeAnswer:
		answer, err := wire.DecodeAnswer(f.Body)
		if err != nil {
			return err
		}
		return c.receiveAnswer(p.rank, answer)
	case wire.TypeDropped:
		dropped, err := wire.DecodeDropped(f.Body)
		if err == nil {
			c.receiveDropped(p.rank, dropped)
		}
		return err
	case wire.TypeIntroduction:
		return nil // peer.join has dealt with it.
	}
	if _, isReply := mindio.OpOfReply(f.Type); isReply {
		return c.receiveMindIOReply(p.rank, f)
	}
	return wire.ErrUnknownType
}

// mindIOFault is the part of a MindIO processor's state that reports trouble. The zero value reports none.
type mindIOFault struct {
	abnormal  bool
	npuStatus int8
}

// receiveMindIOState takes the progress and faults of a MindIO processor. Our workers have their own frames for those.
func (c *controllerCore) receiveMindIOState(rank int32, state mindio.State) error {
	m := &c.members[rank]
	if err := wire.CheckSender(rank, state.Rank); err != nil {
		return err
	}
	if m.isWorker() {
		return nil
	}
	c.noteProgress(rank, wire.Progress{Step: state.Step})
	m.leaving = state.RunStatus == mindio.StatusExit
	if m.leaving {
		return nil
	}
	fault := mindIOFault{state.RunStatus == mindio.StatusAbnormal, state.NPUStatus}
	if fault != m.fault && fault != (mindIOFault{}) {
		c.raiseFault(rank, fmt.Sprintf("run status %d, NPU status %d, error code %q",
			state.RunStatus, state.NPUStatus, state.ErrorCode))
	}
	m.fault = fault
	return nil
}

func (c *controllerCore) raiseFault(rank int32, text string) {
	c.totals.Faults++
	c.history.Trouble(c.wallTime(), "fault", fmt.Sprintf("rank %d raised a fault: %s", rank, text))
	c.log.Warn("rank raised a fault", zap.Int32("rank", rank), zap.String("fault", text))
	c.events.push(Event{Kind: EventFault, Rank: rank, Text: text})
}
