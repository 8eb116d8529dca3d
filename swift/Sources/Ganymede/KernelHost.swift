import Foundation

/// A hidden web view whose page runs kernels. docs/swift.md says what such a page does.
@MainActor
public protocol KernelPage: AnyObject {
    /// Loads the page, or loads it again. From then on, give `host` what the page posts and tell it of its end.
    func load(for host: KernelHost)

    /// Calls the page's `callbacks[name](...arguments)`. Pass them as arguments, never as part of a script.
    func call(_ name: String, arguments: [String])
}

/// Runs a server's kernels in a page. It loads the page when a kernel needs it, and keeps calls until it is ready.
@MainActor
public final class KernelHost {
    private enum PageState { case unloaded, loading, ready }

    private enum Report: Sendable {
        case message(channel: String, json: String)
        case log(source: String, text: String)
        case end(Ending)
    }

    private let handle: Handle
    private let page: any KernelPage
    private var pageState = PageState.unloaded
    private var waiting: [(spec: String, callback: Callback)] = []
    /// The runs that the page has been given, by kernel id.
    private var runIDs: [String: String] = [:]
    /// By run id. Each run has its own, so that one whose queue is full holds up no other.
    private var outboxes: [String: AsyncStream<Report>.Continuation] = [:]

    public init(server: Server, page: any KernelPage) {
        handle = server.handle
        self.page = page
    }

    /// Offers a kind of kernel that the page runs. The server keeps the host until the kind is unregistered.
    public func register(_ spec: KernelSpec) async throws {
        let specJSON = try spec.jsonText()
        let (callbacks, inbox) = AsyncStream<Callback>.makeStream()
        try await handle.register(specJSON) { callback in
            if case .release = callback { inbox.finish() } else { inbox.yield(callback) }
        }
        Task {
            for await callback in callbacks { relay(callback, spec: specJSON) }
        }
    }

    /// Takes what the page has posted.
    public func receive(_ body: [String: Any]) {
        func field(_ name: String) -> String { body[name] as? String ?? "" }
        if field("event") != "ready", let name = (["runId"] + body.keys).first(where: { !(body[$0] is String) }) {
            for runID in runIDs.values { handle.log(runID, "Dropped a post from the page, as its \(name) is no string.") }
            return
        }
        switch field("event") {
        case "ready":
            loseAll()  // It has none, unless it has loaded itself again.
            pageState = .ready
            relayWaiting()
        case "message":
            outboxes[field("runId")]?.yield(.message(channel: field("channel"), json: field("json")))
        case "log":
            outboxes[field("runId")]?.yield(.log(source: field("source"), text: field("text")))
        case let event:
            guard let ending = Ending(rawValue: event) else { return }
            let runID = field("runId")
            if let kernelID = runIDs.first(where: { $0.value == runID })?.key { forget(kernelID, ending) }
        }
    }

    /// The page's process has ended, or the page could not be loaded. Each kernel that it held is lost.
    public func pageDidEnd() {
        let hadLoaded = pageState == .ready
        pageState = .unloaded
        loseAll()
        // A page that never loads is tried again only for the next launch, and so cannot spin.
        guard !hadLoaded else { return }
        for case .start(let kernelID, let launchJSON) in waiting.map(\.callback) {
            guard let launch = handle.readLaunch(launchJSON, of: kernelID) else { continue }
            handle.log(launch.runID, "The kernel page ended before it was ready.")
            handle.end(launch.runID, .lost)
        }
        waiting = []
    }

    private func relay(_ callback: Callback, spec: String) {
        if pageState == .unloaded {
            guard case .start = callback else { return }  // The rest are for runs that were lost.
        }
        waiting.append((spec, callback))
        if pageState == .unloaded {
            pageState = .loading
            page.load(for: self)
        }
        relayWaiting()
    }

    private func relayWaiting() {
        guard pageState == .ready else { return }
        let calls = waiting
        waiting = []
        for (spec, callback) in calls {
            guard pageState == .ready else {  // It ended in the call before.
                relay(callback, spec: spec)
                continue
            }
            switch callback {
            case .start(let kernelID, let launchJSON):
                guard let launch = handle.readLaunch(launchJSON, of: kernelID) else { continue }
                forget(kernelID)
                runIDs[kernelID] = launch.runID
                outboxes[launch.runID] = openOutbox(launch.runID)
                page.call("start", arguments: [kernelID, spec, launchJSON])
            case .send(let kernelID, let channel, let json) where runIDs[kernelID] != nil:
                page.call("send", arguments: [kernelID, channel, json])
            case .stop(let kernelID) where runIDs[kernelID] != nil:
                forget(kernelID)
                page.call("stop", arguments: [kernelID])
            default:
                break
            }
        }
    }

    private func loseAll() {
        for kernelID in runIDs.keys { forget(kernelID, .lost) }
    }

    /// The server hears of the ending after all that the run had said.
    private func forget(_ kernelID: String, _ ending: Ending? = nil) {
        guard let runID = runIDs.removeValue(forKey: kernelID), let outbox = outboxes.removeValue(forKey: runID)
        else { return }
        if let ending { outbox.yield(.end(ending)) }
        outbox.finish()
    }

    private func openOutbox(_ runID: String) -> AsyncStream<Report>.Continuation {
        let (reports, outbox) = AsyncStream<Report>.makeStream()
        Task.detached { [handle] in
            for await report in reports {
                switch report {
                case .message(let channel, let json):
                    do {
                        try await handle.deliver(runID, channel, json)
                    } catch {
                        handle.log(runID, "Dropped a message from the page. \(error)")
                    }
                case .log(let source, let text): handle.log(runID, text, source: source)
                case .end(let ending): handle.end(runID, ending)
                }
            }
        }
        return outbox
    }
}
