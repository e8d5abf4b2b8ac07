// The simulated cards, and the ledger through which all processes see each other's use of them.
#pragma once
#include <signal.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

struct Card {
    int index;  // as nvidia-smi numbers it where no card is denied
    std::string name, uuid;
    size_t total;
    int major, minor;
    bool exclusive;
    int bus() const { return 0x11 * (index + 1); }
};

inline std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
}

// SIM_GPUS is "name:MiB:major.minor[:mode],...", in PCI order. Tests change it while their process lives.
inline const std::vector<Card>& cards() {
    static std::mutex guard;
    static std::map<std::string, std::vector<Card>> parsed;
    std::lock_guard lock(guard);
    std::string listed = getenv("SIM_GPUS") ? getenv("SIM_GPUS") : "";
    auto [place, is_new] = parsed.try_emplace(listed);
    auto& found = place->second;
    if (!is_new) return found;
    int index = -1;
    for (auto& entry : split(listed, ',')) {
        auto field = split(entry, ':'), version = split(field.at(2), '.');
        index++;
        auto mode = field.size() > 3 ? field[3] : "";
        if (mode == "denied") continue;
        char uuid[48];
        snprintf(uuid, sizeof uuid, "GPU-%08x-5151-4a4a-8b8b-0123456789ab", 0xa1b2c3d4u + 0x01010101u * index);
        found.push_back({index, field[0], uuid, std::stoul(field[1]) << 20, std::stoi(version[0]), std::stoi(version[1]),
                         mode == "exclusive"});
    }
    return found;
}

inline std::filesystem::path ledger(const Card& card) {
    auto folder = std::filesystem::path(getenv("SIM_GPUS_LEDGER")) / std::to_string(card.index);
    std::filesystem::create_directories(folder);
    return folder;
}

// Bytes held on a card, by the pid of each living process.
inline std::map<int, size_t> holders(const Card& card) {
    std::map<int, size_t> held;
    for (auto& file : std::filesystem::directory_iterator(ledger(card))) {
        int pid = atoi(file.path().filename().c_str());
        size_t pages = 0, bytes = 0;
        std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> pages;  // none for a zombie
        if (pages && std::ifstream(file.path()) >> bytes) held[pid] = bytes;
    }
    return held;
}

inline size_t free_on(const Card& card) {
    size_t used = 0;
    for (auto [pid, bytes] : holders(card)) used += bytes;
    return used < card.total ? card.total - used : 0;
}
