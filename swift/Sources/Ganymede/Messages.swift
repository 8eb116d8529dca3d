import Foundation

/// What the server refused, and why, in words fit to show a user.
public struct GanymedeError: LocalizedError, CustomStringConvertible, Equatable {
    public let description: String
    public var errorDescription: String? { description }
}

/// How one run of a kernel begins.
public struct Launch: Codable, Sendable, Equatable {
    public let kernelspec: String
    public let cwd: String
    public let env: [String: String]
    public let runID: String
    /// If the spec has the `fs` capability.
    public let files: FilesAccess?

    enum CodingKeys: String, CodingKey {
        case kernelspec, cwd, env, files
        case runID = "run_id"
    }
}

/// A token for the contents API alone, which ends with the run.
public struct FilesAccess: Codable, Sendable, Equatable {
    public let url: URL
    public let token: String
}

/// A message to or from a managed kernel. The server adds the header.
public struct Message: Codable, Sendable, Equatable {
    public var type: String
    public var content: JSON
    public var metadata: JSON
    public var buffers: [Data]

    public init(_ type: String, _ content: JSON = [:], metadata: JSON = [:], buffers: [Data] = []) {
        self.type = type
        self.content = content
        self.metadata = metadata
        self.buffers = buffers
    }

    enum CodingKeys: String, CodingKey {
        case content, metadata, buffers
        case type = "msg_type"
    }
}

/// Why a run ended unasked. A crash counts toward the restart limit, and a loss never does.
public enum Ending: String, Codable, Sendable {
    case lost, exited
}

/// Something that happened in the server. A notebook's path is relative to the root.
public enum Event: Sendable, Equatable {
    public struct Lifecycle: Codable, Sendable, Equatable {
        public let kernelID: String
        public let kernelName: String
        public let path: String?
        public let state: String
        public let previousState: String?
        public let reason: String?
        public let detail: String?
        public let run: Int
        public let crashes: Int
        public let losses: Int

        enum CodingKeys: String, CodingKey {
            case path, state, reason, detail, run, crashes, losses
            case kernelID = "kernel_id"
            case kernelName = "kernel_name"
            case previousState = "previous_state"
        }
    }

    case lifecycle(Lifecycle)
    case notebookMoved(kernelID: String, from: String?, to: String?)
    /// Another program took the port. Load your page again from here. `files` are by kernel id.
    case newURL(URL, files: [String: FilesAccess])
    case warning(String)

    /// Nil for a type that a later server may send.
    init?(jsonText: String) {
        struct NewURL: Decodable {
            let url: URL
            let files: [String: FilesAccess]
        }
        guard let json = try? JSON(jsonText: jsonText) else { return nil }
        switch json["type"].string {
        case "lifecycle":
            guard let news = try? Lifecycle(jsonText: jsonText) else { return nil }
            self = .lifecycle(news)
        case "notebook":
            let id = json["kernel_id"].string ?? ""
            self = .notebookMoved(kernelID: id, from: json["previous_path"].string, to: json["path"].string)
        case "url":
            guard let news = try? NewURL(jsonText: jsonText) else { return nil }
            self = .newURL(news.url, files: news.files)
        case "warning":
            self = .warning(json["message"].string ?? "")
        default:
            return nil
        }
    }
}
