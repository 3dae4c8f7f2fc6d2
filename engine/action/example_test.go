package action_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"rankcall/engine/action"
)

func Example() {
	// In this protocol a reply is three bytes: rank, sn and status.
	engine, err := action.New(action.Config{
		Policy: action.Isolate,
		Protocol: &action.Protocol{
			Ops: []action.OpSpec{{Name: "checkpoint", Limit: time.Minute}},
			Parser: func(m action.Message, r action.Reply) action.Reply {
				r.Rank, r.SN, r.Status = int32(m.Body[0]), uint16(m.Body[1]), int32(m.Body[2])
				return r
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// A real transport would write to sockets here, and hand over events from its own goroutines.
	send := func(_ action.MessageType, _ []byte, offer action.Offer) error {
		for _, c := range offer.Contexts {
			_ = engine.HandleCallback(action.Sent, c)
			if c.Rank == 3 {
				_ = engine.DeclareLost(c.Rank)
			} else {
				_ = engine.HandleReply(action.Message{Body: []byte{byte(c.Rank), byte(c.SN), 0}})
			}
		}
		return nil
	}
	if err := engine.Initialize(send, 4); err != nil {
		log.Fatal(err)
	}

	report, _ := engine.Process(context.Background(), action.Action{
		SN:     1,
		Groups: []action.Group{{Body: []byte("step-1200"), Ranks: []int32{0, 1, 2, 3}}},
	})
	fmt.Println(report)
	// Output: ok 0-2, lost 3
}
