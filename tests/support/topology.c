#include "support/topology.h"

#include <hwloc.h>
#include <sched.h>
#include <stdio.h>

#include "support/test.h"

/* The stand-in's GPUs are on bus 0x50 and up. Returns false for the name of a NIC. */
static bool write_other(FILE *file, const char *name)
{
    if (name[0] == '[')
        fputs("<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\" "
              "bridge_pci=\"0000:[00-ff]\">\n",
              file);
    else if (name[0] == ']')
        fputs("</object>\n", file);
    else if (strncmp(name, "gpu", 3) == 0)
        fprintf(file,
                "<object type=\"PCIDev\" pci_busid=\"0000:5%c:00.0\" "
                "pci_type=\"0302 [10de:2330] [10de:16c1] a1\"/>\n",
                name[3]);
    else
        return false;
    return true;
}

static void write_nics(FILE *file, unsigned socket, const char *names)
{
    for (size_t slot = 0, length = 0; (length = strcspn(names, " ")) > 0; slot++) {
        if (write_other(file, names)) {
            names += length + (names[length] == ' ');
            continue;
        }
        fprintf(file,
                "<object type=\"PCIDev\" pci_busid=\"0000:%x0:%02zx.0\" "
                "pci_type=\"0207 [15b3:101b] [15b3:0007] 00\">\n"
                "<object type=\"OSDev\" name=\"%.*s\" osdev_type=\"%d\"/>\n",
                socket + 1, slot, (int)length, names, HWLOC_OBJ_OSDEV_NETWORK);
        if (strncmp(names, "ib", 2) == 0)
            fprintf(file, "<object type=\"OSDev\" name=\"mlx5_%c\" osdev_type=\"%d\"/>\n", names[2],
                    HWLOC_OBJ_OSDEV_OPENFABRICS);
        fputs("</object>\n", file);
        names += length + (names[length] == ' ');
    }
}

/* A synthetic description cannot have devices, so they are added to its XML. */
void pretend_topology(const char *shape, const char *const nics[2])
{
    hwloc_topology_t topology = NULL;
    char *xml = NULL;
    int length = 0;
    stop_pretending();
    assert_int_equal(hwloc_topology_init(&topology), 0);
    assert_int_equal(hwloc_topology_set_synthetic(topology, shape), 0);
    assert_int_equal(hwloc_topology_load(topology), 0);
    assert_int_equal(hwloc_topology_export_xmlbuffer(topology, &xml, &length, 0), 0);
    FILE *file = fopen("topology.xml", "we");
    assert_non_null(file);
    unsigned socket = 0;
    for (char *rest = xml, *line = NULL; (line = strsep(&rest, "\n")) != NULL;) {
        fprintf(file, "%s\n", line);
        if (strstr(line, "type=\"Package\"") != NULL && socket < 2) {
            write_nics(file, socket, nics[socket]);
            socket++;
        }
    }
    assert_int_equal(fclose(file), 0);
    hwloc_free_xmlbuffer(topology, xml);
    hwloc_topology_destroy(topology);
    setenv("HWLOC_XMLFILE", "topology.xml", true);
}

void stop_pretending(void)
{
    unsetenv("HWLOC_XMLFILE");
}

void pretend_sockets(const char *const devices[2], size_t cpus[2])
{
    cpu_set_t allowed;
    char shape[128];
    unsigned count = 0;
    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    for (size_t cpu = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[count++] = cpu;
    if (count < 2)
        fail_with("this test needs two CPUs");
    text_format(shape, sizeof(shape), "pack:2 [numa] core:1 pu:1(indexes=%zu,%zu)", cpus[0],
                cpus[1]);
    pretend_topology(shape, devices);
}
