package ps

// This file has the server's side of package membership: it reports, takes verdicts and admits requests.

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/membership"
)

// introduction is the data of the command introduce.
type introduction struct {
	Verdict membership.Verdict `json:"verdict"`
	// Servers has every server's address, as the client knows it.
	Servers []string `json:"servers"`
}

// admit refuses a request that is meant for another life of this server, or for a table that the server has lost.
func (s *Server) admit(r request, needs requirement) error {
	switch incarnation := r.GetIncarnation(); {
	case needs == needsNothing:
		return nil
	case incarnation == 0 && command(r.GetCommand()).method() == ownMethod:
		return errors.New("the client is of an older release than the server")
	case incarnation == 0:
		if err := s.compareWithPeers(); err != nil {
			return err
		}
	case incarnation != s.member.Incarnation():
		s.member.NotePredecessor()
		return s.errRestarted()
	}
	if needs == needsMembership {
		return nil
	}
	return s.member.Check(s.lifetime, r.GetTable())
}

func (s *Server) errRestarted() error {
	return fmt.Errorf("server %d has restarted since the call was made", s.share.Server)
}

func (s *Server) describe(request) (*brpc.Body, error) { return s.withReport(new(pb.PsReply)) }

func (s *Server) withReport(reply *pb.PsReply) (*brpc.Body, error) {
	reply.Data = packJSON(s.member.Report())
	return marshalReply(reply, 0), nil
}

func (s *Server) introduce(_ *operation, r request) (*brpc.Body, error) {
	var in introduction
	if err := unpackJSON(r.Data, &in); err != nil {
		return nil, fmt.Errorf("the verdict: %w", err)
	}
	if len(in.Servers) != s.share.Servers {
		return nil, fmt.Errorf("the verdict has the addresses of %d servers, and there are %d", len(in.Servers), s.share.Servers)
	}
	lost, err := s.member.Accept(in.Verdict)
	if err != nil {
		return nil, err
	}
	for id, cause := range lost {
		s.logLoss(id, cause)
	}
	s.peers.learn(in.Servers)
	return s.describe(r)
}

func (s *Server) logLoss(id uint32, cause string) {
	s.settings.Logger.Error("a table is lost, until a full load or a clear", zap.Uint32("table", id), zap.String("cause", cause))
}
